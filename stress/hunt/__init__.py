"""Hunts for programs on which treering does worse than PyTorch's allocators. See docs/testing.md.

description  a program as plain data, and the seeded choice of one
script       writes trace records
sizes        the sizes that a phase asks for
phase        what all kinds of phase share
kinds        the kinds of phase: training, decoding, serving and so on
generator    turns a description into records
baseline     what PyTorch's allocators make of the records
cache        keeps records and baselines, which do not depend on treering
judge        holds treering to its three promises
"""
