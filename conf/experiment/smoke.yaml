# @package _global_
# The whole graph in seconds, to check an installation or an edit. It learns nothing.
data: {episodes: 12, image_size: 24, score_episodes: 2}
carrier: {pretrain_steps: 4, steps: 4, score_scenes: 2}
policy: {steps: 8, goal_scenes: 4}
evaluate: {episodes: 4, films: 1}
agent: {steps: 200, random_steps: 100, evaluate_every: 100, evaluation_episodes: 1}
