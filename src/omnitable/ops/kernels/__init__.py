"""The compiled code behind the operators. Only an operator's set-up step imports it, since Numba is slow to load."""
