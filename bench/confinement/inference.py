"""Classifies 392 samples with a network of 34 MB, and prints each class. With `make`, writes its seeded inputs."""

import sys

import numpy

SAMPLES, FEATURES, HIDDEN, CLASSES, BATCH = 392, 12_634, 672, 10, 8
SHAPES = {"samples": (SAMPLES, FEATURES), "first": (FEATURES, HIDDEN), "second": (HIDDEN, CLASSES)}


def make() -> None:
    random = numpy.random.default_rng(1)
    for name, shape in SHAPES.items():
        numpy.save(name, random.standard_normal(shape, dtype=numpy.float32))


def classify() -> None:
    samples, first, second = (numpy.load(f"{name}.npy") for name in SHAPES)
    for start in range(0, SAMPLES, BATCH):
        hidden = numpy.maximum(samples[start : start + BATCH] @ first, 0)
        print(*(hidden @ second).argmax(axis=1))


if sys.argv[1:] == ["make"]:
    make()
else:
    classify()
