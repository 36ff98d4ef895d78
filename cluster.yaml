# For Ray's cluster launcher, on Linux hosts that you reach by SSH. See docs/cluster.md.
# Fill in the addresses, the user and the key, write ~/trillian.env, and run `uv run ray up cluster.yaml` in this directory.
cluster_name: trillian
auth_mode: token

provider:
  type: local
  head_ip: 10.0.0.10
  worker_ips: [10.0.0.11, 10.0.0.12]

auth:
  ssh_user: ubuntu
  ssh_private_key: ~/.ssh/trillian # without a passphrase; the head gets a copy, to start the workers

# The keys travel as a file, because the launcher logs its commands.
file_mounts:
  ~/trillian: .
  ~/trillian.env: ~/trillian.env
rsync_exclude: ["**/.git", "**/.venv"]

setup_commands:
  - sudo apt-get update -qq && sudo apt-get install -y -qq bubblewrap git pipx
  - pipx install --quiet uv
  - chmod 600 ~/trillian.env
  - ~/.local/bin/uv venv --allow-existing --python 3.14 ~/venv
  - ~/.local/bin/uv pip install --quiet --python ~/venv --compile-bytecode --reinstall-package trillian-actors ~/trillian
  # The launcher calls `ray` in a login shell.
  - grep -q venv/bin ~/.profile || echo 'PATH=~/venv/bin:$PATH' >> ~/.profile

head_start_ray_commands:
  - ray stop
  # The launcher's default, autoscaler v2, does not support `type: local`: it starts one worker too few.
  - >-
    set -a; . ~/trillian.env; RAY_enable_autoscaler_v2=0
    ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml
  - set -a; . ~/trillian.env; RAY_ADDRESS=auto trillian up

worker_start_ray_commands:
  - ray stop
  - set -a; . ~/trillian.env; ray start --address=$RAY_HEAD_IP:6379
