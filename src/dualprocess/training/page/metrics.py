"""Each metric's title on the page, and what it means."""

METRICS = {
    "perplexity": ("Perplexity", "e to the power of the held-out loss. Lower is better."),
    "loss": (
        "Held-out loss",
        "Cross-entropy in nats per token; for a masked model, per masked token. A token that the "
        "tokenizer lacks counts too, with the cost of saying which one it is.",
    ),
    "head_loss": ("Loss on common tokens", "Those that make up 80% of the training text."),
    "tail_loss": ("Loss on rare tokens", "All the others."),
    "replaced_head_loss": (
        "Loss beside new tokens",
        "The loss on common tokens when every rare token of the input has a random embedding, as "
        "if it were new: how well the model reads past new tokens.",
    ),
    "unseen_loss": (
        "Loss on new tokens",
        "The loss on rare tokens when their embeddings are random in the output layer too, so "
        "that only the context can give them.",
    ),
    "train_loss": ("Training loss", "The mean since the evaluation before."),
    "copy": (
        "Copying rare tokens",
        "A list of ten rare tokens is begun again: how often the model ranks the next one first "
        "among the ten. Chance is 0.1.",
    ),
    "copy_unseen": ("Copying new tokens", "The same with random embeddings. Chance is 0.1."),
    "syllogism": (
        "Syllogisms",
        "“All X are Y. All Y are Z. Therefore, all X are”: how often Z beats Y. Chance is 0.5.",
    ),
    "syllogism_unseen": ("Syllogisms with a new token", "X is a random embedding. Chance is 0.5."),
    "open_loss": (
        "Loss without naming first uses",
        "Each symbol is a known one, or the first use or a repeat of a new one. A first use need "
        "not be named, so this loss can be compared only at one vocabulary.",
    ),
    "known_loss": ("Loss on known symbols", "Those of the vocabulary."),
    "first_loss": (
        "Loss on first uses",
        "A symbol outside the vocabulary comes for the first time in its sequence. The model need "
        "only say that something new comes.",
    ),
    "repeat_loss": ("Loss on repeats", "Such a symbol comes again. The model must say which."),
    "repeat_top1": ("Repeats named", "The share of those repeats that the first guess names."),
    "top1": ("First guess right", "A share of all symbols. A first use cannot be named."),
    "top10": ("Among ten guesses", "The same for the first ten guesses."),
}
TITLES = {name: title for name, (title, _) in METRICS.items()}
