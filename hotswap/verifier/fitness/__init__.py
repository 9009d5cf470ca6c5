"""Whether the new object, taken alone, is fit for A0."""
