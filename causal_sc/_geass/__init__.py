"""The gated network of GEASS (Dong and Kluger 2023), and the programmes that it selects."""
