"""Times Hugging Face `tokenizers` on a JSON job from stdin. `codec_speed` runs this."""

import gc
import json
import sys
import time

import tokenizers
from tokenizers import Tokenizer, models


def main() -> None:
    job = json.load(sys.stdin)
    clock = getattr(time, job["clock"])
    result = {"version": tokenizers.__version__}
    if "vocab_size" in job:
        from tokenizers.trainers import BpeTrainer

        trainer = BpeTrainer(vocab_size=job["vocab_size"], min_frequency=2, show_progress=False)
        started = clock()
        Tokenizer(models.BPE()).train_from_iterator(job["texts"], trainer)
        result["fit"] = clock() - started
    else:
        tokenizer = Tokenizer(models.BPE(job["vocab"], [tuple(pair) for pair in job["merges"]]))
        if hasattr(tokenizer, "compile"):
            tokenizer = tokenizer.compile()
        encode_batch = getattr(tokenizer, "encode_batch_fast", tokenizer.encode_batch)
        encode_batch(job["warm_up"])
        gc.collect()
        started = clock()
        rows = [encoding.ids for encoding in encode_batch(job["texts"])]
        result["batch"] = clock() - started
        gc.collect()
        started = clock()
        rows += [tokenizer.encode(text).ids for text in job["singles"]]
        result |= {"single": clock() - started, "rows": rows}
    print(json.dumps(result))


if __name__ == "__main__":
    main()
