"""Finds the sentence nearest in meaning to a question, with MiniLM from its published ONNX file (90 MB)."""

import statistics
import sys
import time

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import assay.onnx as ort  # in place of: import onnxruntime as ort

MODEL = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "Knead the dough for ten minutes, and let it rise overnight.",
    "The night train to Vienna leaves from platform four.",
    "A compiler turns source code into instructions for the processor.",
    "Tomatoes need six hours of sun and regular watering.",
]
QUESTIONS = ["How do I bake bread?", "What makes a program run on a CPU?", "Why are my vegetables wilting?"]


def embed(session, tokenizer: Tokenizer, text: str) -> np.ndarray:
    ids = np.array([tokenizer.encode(text).ids], np.int64)
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    vector = session.run(None, feed)[0][0].mean(axis=0)
    return vector / np.linalg.norm(vector)


def milliseconds(*arguments) -> float:
    times = []
    for _ in range(100):
        start = time.perf_counter()
        embed(*arguments)
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def main() -> None:
    try:
        path, vocabulary = (hf_hub_download(MODEL, name) for name in ("onnx/model.onnx", "tokenizer.json"))
    except OSError as cause:
        sys.exit(f"{MODEL} can't be downloaded from Hugging Face: {cause}")
    tokenizer = Tokenizer.from_file(vocabulary)
    tokenizer.no_padding()
    session = ort.InferenceSession(path, strict=True)
    vectors = np.array([embed(session, tokenizer, text) for text in SENTENCES])
    for question in QUESTIONS:
        print(f"{question}\n    {SENTENCES[np.argmax(vectors @ embed(session, tokenizer, question))]}")
    print(f"\nAssay         {milliseconds(session, tokenizer, SENTENCES[0]):5.2f} ms a sentence")
    try:
        import onnxruntime
    except ImportError:
        return
    theirs = onnxruntime.InferenceSession(path)
    difference = np.abs(embed(theirs, tokenizer, SENTENCES[0]) - vectors[0]).max()
    print(f"ONNX Runtime  {milliseconds(theirs, tokenizer, SENTENCES[0]):5.2f} ms a sentence")
    print(f"largest difference: {difference:.1e}")


if __name__ == "__main__":
    main()
