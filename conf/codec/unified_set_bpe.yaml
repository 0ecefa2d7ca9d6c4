scheme: unified_set_bpe
