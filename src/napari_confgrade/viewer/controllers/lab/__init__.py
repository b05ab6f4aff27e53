"""The road from an unfamiliar lab to a certified model that is watched."""
