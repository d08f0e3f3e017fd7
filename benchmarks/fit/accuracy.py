"""`fit` with its defaults on published splits, beside each path alone and the rules.

    python benchmarks/fit/accuracy.py --data data

Cells are hit@20 / MRR@20 in percent, over every test event. Nothing is learnt from the test files.
`--tiny` runs on a few generated lines.
"""

from splits import fitted, options, split

RANKERS = ("model", "weights", "context", "popular", "recent", "neighbours")

if __name__ == "__main__":
    with options(__doc__, "diginetica", "tmall", "tmall-open", "tweetings") as given:
        print("| Data |", " | ".join(RANKERS), "| 95% of model | `new`, true share | CPU-s |")
        print("| --- " * (len(RANKERS) + 4) + "|")
        for name in given.sets:
            data = split(name, given)
            scores, seconds = fitted(data, given.out / name / "fit", dev=data.test)
            scores *= 100
            cells = [
                f"{scores[one, 'hit@20']:.2f} / {scores[one, 'mrr@20']:.2f}" for one in RANKERS
            ]
            model = scores["model"]
            cells.append(f"± {model['hit@20_margin']:.1f} / {model['mrr@20_margin']:.1f}")
            cells.append(f"{model['new_mean']:.1f}, {model['new_share']:.1f}")
            print(f"| `{name}` | {' | '.join(cells)} | {seconds:.0f} |", flush=True)
