"""Observation Program packs: VoxTechnologies' format for fine-tuning vision-language models."""
