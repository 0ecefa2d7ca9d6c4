scheme: bpe
