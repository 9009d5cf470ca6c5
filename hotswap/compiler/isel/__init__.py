"""Instruction selection: from the intermediate form to machine instructions."""
