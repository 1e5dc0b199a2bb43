"""From the reruns to who wins, who ties, and what to use."""
