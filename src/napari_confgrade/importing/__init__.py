"""Other people's tile classifiers, and tables of their scores, as models of ours."""
