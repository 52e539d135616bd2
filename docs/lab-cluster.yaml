# A lab's own machines. Each needs Python 3.11 or later with venv, rsync, and SSH access with one key.
# Run `ray up docs/lab-cluster.yaml` from the checkout's top folder. docs/cluster.md has the commands that follow.
cluster_name: uq-lab

provider:
  type: local
  head_ip: 10.77.0.2                    # EDIT
  worker_ips: [10.77.0.3, 10.77.0.4]    # EDIT

auth:
  ssh_user: root                        # EDIT
  ssh_private_key: ~/.ssh/id_ed25519    # EDIT: `ray up` copies this key to the head, so make one for the purpose

# Only the package goes to the nodes. Whatever else lies in the checkout, patients' images included, stays here.
file_mounts:
  ~/uq-study/analysis: analysis
  ~/uq-study/search_spaces: search_spaces
  ~/uq-study/study: study
  ~/uq-study/trainables: trainables
  ~/uq-study/pyproject.toml: pyproject.toml
  ~/uq-study/constraints.txt: constraints.txt
  ~/uq-study/README.md: README.md
rsync_exclude: [__pycache__]            # `ray rsync-up` obeys these two as well
rsync_filter: []

setup_commands:
  - python3 -m venv ~/uq-venv && ~/uq-venv/bin/pip install -q -c ~/uq-study/constraints.txt -e ~/uq-study'[hf,itk,seg]'
  - grep -q uq-venv ~/.bashrc || sed -i '1i export PATH=~/uq-venv/bin:$PATH' ~/.bashrc

# Each node takes the address that SSH reached it on, so that Ray need not look up a route to the internet.
# Ray's newer autoscaler never starts a worker of this provider, so the older one is chosen.
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; RAY_enable_autoscaler_v2=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --node-ip-address=$(echo $SSH_CONNECTION | cut -d' ' -f3) --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
    --node-ip-address=$(echo $SSH_CONNECTION | cut -d' ' -f3)
