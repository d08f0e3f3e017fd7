"""Do adapted models give the same ids in transformers 5, transformers 4 and llama.cpp?

This is outside CI, since it needs the hub and these, beside the project's own environment:

    micromamba create -y -p /tmp/llama -c conda-forge "llama.cpp=8646=cpu*"
    pip install --target /tmp/old --no-deps transformers==4.57.6 "huggingface_hub<1" \\
        tokenizers==0.22.2 requests urllib3 charset_normalizer gguf sentencepiece protobuf
    python tests/adapting/check_llama_cpp.py --llama /tmp/llama/bin --old /tmp/old \\
        --text german.txt --old-text english.txt --out /tmp/check

It adapts a byte-level chat model, whose greedy answers are compared too, and a small random Llama
with a SentencePiece tokenizer that is trained on --old-text. It exits with 1 on any difference.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import torch
import transformers as hf

CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTIONS = ["What is the capital of France?", "Was ist nicht die Hauptstadt von Frankreich?"]
NUMBERS = "Im Jahr 2014 waren es  365 Tage,\n\n12 Monate und 3.5 Wochen."
ANSWER_TOKENS = 16


def run(*command, path=None):
    """The standard output of a program. `path` is put first among Python's packages."""
    environment = os.environ | ({"PYTHONPATH": str(path)} if path else {})
    done = subprocess.run(list(map(str, command)), capture_output=True, env=environment, input=b"")
    if done.returncode:
        sys.exit(f"{command[:2]} failed:\n{done.stderr.decode()[-2_000:]}")
    return done.stdout.decode()


def by_transformers(folder, text_file):
    """The ids of the text, and a chat model's prompts and answers, under the installed version."""
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    found = {"ids": tokenizer.encode(Path(text_file).read_text("utf-8")), "answers": {}}
    model = hf.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    for question in QUESTIONS if tokenizer.chat_template else ():
        chat = [{"role": "user", "content": question}]
        prompt = tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
        given = tokenizer(prompt, return_tensors="pt")
        ids = model.generate(**given, do_sample=False, max_new_tokens=ANSWER_TOKENS)[0]
        answer = tokenizer.decode(ids[given["input_ids"].shape[1] :], skip_special_tokens=True)
        found["answers"][prompt] = answer.strip()
    return found


def by_llama_cpp(folder, text_file, prompts, flags):
    gguf = folder.parent / "model.gguf"
    converter = [sys.executable, flags.llama / "convert_hf_to_gguf.py", folder]
    run(*converter, "--outfile", gguf, "--outtype", "f32", path=flags.old)
    ids = run(flags.llama / "llama-tokenize", "-m", gguf, "-f", text_file, "--ids", "--no-escape")
    options = ["-no-cnv", "--no-display-prompt", "--temp", 0, "-n", ANSWER_TOKENS, "-t", 1]
    answers = {}
    for prompt in prompts:
        answer = run(flags.llama / "llama-completion", "-m", gguf, "-p", prompt, *options)
        answers[prompt] = answer.replace("[end of text]", "").strip()
    return {"ids": json.loads(ids), "answers": answers}


def save_sentencepiece_model(folder, text_file):
    """Under transformers 4, with the settings of Llama 2's tokenizer."""
    import sentencepiece

    Path(folder).mkdir(parents=True, exist_ok=True)
    sentencepiece.SentencePieceTrainer.train(
        input=text_file,
        model_prefix=f"{folder}/tokenizer",
        vocab_size=4_000,
        model_type="bpe",
        byte_fallback=True,
        split_digits=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        num_threads=1,
    )
    tokenizer = hf.LlamaTokenizerFast(f"{folder}/tokenizer.model", add_prefix_space=True)
    tokenizer.save_pretrained(folder)
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2}
    config = hf.LlamaConfig(vocab_size=4_000, num_hidden_layers=1, **sizes)
    hf.LlamaForCausalLM(config).save_pretrained(folder)


def under_version_4(function, *arguments, flags):
    call = f"import json, {Path(__file__).stem} as check, sys"
    call += f"; print(json.dumps(check.{function.__name__}(*sys.argv[1:])))"
    path = os.pathsep.join([str(flags.old), str(Path(__file__).parent)])
    return json.loads(run(sys.executable, "-c", call, *arguments, path=path).splitlines()[-1])


def agrees(model, name, flags):
    from dualprocess.studies import AdaptSettings, adapt

    short = {"steps": 20, "extend": 150, "evals": 1, "eval_size": 8, "quiet": True}
    adapt(AdaptSettings(models=str(model), text=flags.text, **short), out=flags.out / name)
    folder, sample = flags.out / name / "model", flags.out / "sample.txt"
    sample.write_text(f"{flags.text.read_text('utf-8')[:50_000]}\n{NUMBERS}", "utf-8")
    ours = by_transformers(folder, sample)
    others = {
        "transformers 4": under_version_4(by_transformers, folder, sample, flags=flags),
        "llama.cpp": by_llama_cpp(folder, sample, ours["answers"], flags),
    }
    first_new = hf.AutoConfig.from_pretrained(model).vocab_size
    new = sum(token >= first_new for token in ours["ids"])
    print(f"{name}: {len(ours['ids']):,} ids, {new:,} new; answers {[*ours['answers'].values()]}")
    for reader, found in others.items():
        said = {part: "the same" if found[part] == ours[part] else "DIFFER" for part in ours}
        print(f"  {reader}: ids {said['ids']}; answers {said['answers']}")
    return new > 0 and all(found == ours for found in others.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("--llama", "--old", "--text", "--old-text", "--out"):
        parser.add_argument(name, type=Path, required=True)
    flags = parser.parse_args()
    pieces = flags.out / "sentencepiece-original"
    if not (pieces / "config.json").exists():
        under_version_4(save_sentencepiece_model, pieces, flags.old_text, flags=flags)
    results = [agrees(pieces, "sentencepiece", flags), agrees(CHAT_MODEL, "byte-level", flags)]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
