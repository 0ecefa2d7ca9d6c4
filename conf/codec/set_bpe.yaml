scheme: set_bpe
