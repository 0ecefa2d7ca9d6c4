"""LoRA fine-tuning of Hugging Face vision-language models on Observation Program packs."""
