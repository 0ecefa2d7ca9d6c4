scheme: sparse_set_bpe
