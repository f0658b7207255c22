"""Plain values: the objects, events and decisions that everything else passes around."""
