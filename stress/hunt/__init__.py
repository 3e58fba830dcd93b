"""Hunts for programs on which treering does worse than PyTorch's allocators. See docs/testing.md.

description  a program as plain data, and the seeded choice of one
script       writes trace records
sizes        the sizes that a phase asks for
layers       the passes through a stack of layers
phase        what all kinds of phase share
kinds        the kinds of phase: training, decoding, serving and so on
generator    turns a description into records
baseline     what PyTorch's allocators make of the records
cache        keeps records and baselines, which do not depend on treering
judge        holds treering to its three promises
search       mutates a program toward a worse ratio
shrink       reduces a losing program
files        stores a program as a case or a trace
wording      puts verdicts into lines
command      `python stress/hunt`
"""
