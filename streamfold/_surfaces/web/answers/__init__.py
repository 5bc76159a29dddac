"""Answers that outlive their request: `Answers`, its stores, and the threads that write and read them."""
