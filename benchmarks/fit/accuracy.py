"""`fit` with its defaults on published splits, beside each path alone and the rules.

    python benchmarks/fit/accuracy.py --data data

Cells are hit@20 / MRR@20 in percent, over every test event; for the baskets of `tafeng`, recall@10
/ NDCG@10 over customers. Nothing is learnt from the test files. `--tiny` runs on a few lines.
"""

from splits import fitted, options, split

RANKERS = ("model", "weights", "context", "popular", "recent", "frequent", "neighbours")

if __name__ == "__main__":
    with options(__doc__, "diginetica", "tmall", "tmall-open", "tweetings", "tafeng") as given:
        print("| Data |", " | ".join(RANKERS), "| 95% of model | `new`, true share | CPU-s |")
        print("| --- " * (len(RANKERS) + 4) + "|")
        for name in given.sets:
            data = split(name, given)
            scores, seconds = fitted(data, given.out / name / "fit", dev=data.test)
            scores *= 100
            names = ("recall@10", "ndcg@10") if name == "tafeng" else ("hit@20", "mrr@20")
            cells = [" / ".join(f"{scores[one, of]:.2f}" for of in names) for one in RANKERS]
            model = scores["model"]
            cells.append("± " + " / ".join(f"{model[f'{of}_margin']:.1f}" for of in names))
            cells.append(f"{model['new_mean']:.1f}, {model['new_share']:.1f}")
            print(f"| `{name}` | {' | '.join(cells)} | {seconds:.0f} |", flush=True)
