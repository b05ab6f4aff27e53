"""From a slide to its result, step by step."""
