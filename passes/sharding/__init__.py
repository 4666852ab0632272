"""From whole tensors to layouts, boxings and collectives."""
