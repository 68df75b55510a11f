"""An Internet on loopback: many domains, a real resolver, and mail servers that seem far away."""
