"""What is settled before any training: the plan, the graph of stages, and what each stage is given."""
