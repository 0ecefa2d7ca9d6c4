fit: {_target_: my_robot.codec.fit}
load: {_target_: my_robot.codec.load}
vocab_size: 256
