"""The intermediate representation: kernels, which are loop nests over index expressions."""
