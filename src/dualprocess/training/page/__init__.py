"""The report of `pretrain` and `finetune`."""
