# Gives Ray the host's GPUs. The host needs the NVIDIA Container Toolkit.
services:
  ray:
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]
