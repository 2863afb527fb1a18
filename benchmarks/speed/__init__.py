"""Time and peak memory at atlas scale, on simulated inputs."""
