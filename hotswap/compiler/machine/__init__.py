"""Machine instructions on virtual registers, and what is known of them."""
