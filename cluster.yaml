# A CPU head and spot GPU workers on AWS. The workers scale to zero when no trial waits.
# Run `ray up cluster.yaml` from this folder. docs/cluster.md has the commands that follow.
cluster_name: uq-study
max_workers: 8                          # EDIT: the most GPU machines that you will pay for at once
idle_timeout_minutes: 5
upscaling_speed: 2.0

provider:
  type: aws
  region: us-east-1                     # EDIT: your region
  cache_stopped_nodes: true             # `ray down` only stops the head, and `ray up` brings it back with its results
  # Ray's security group admits SSH, and traffic between the nodes. No other port is opened.

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}                 # it decodes images and drives the study, and runs no trial
    node_config:
      InstanceType: m6i.2xlarge
      ImageId: &image ami-EDIT          # EDIT: your region's "Deep Learning Base OSS Nvidia Driver GPU AMI (Ubuntu 24.04)"
      BlockDeviceMappings:              # `ray up` replaces a head whose settings have changed, so its disk outlives it
        - DeviceName: /dev/sda1         # EDIT, below: GB for the data and its decoded copy
          Ebs: {VolumeSize: 300, VolumeType: gp3, Encrypted: true, DeleteOnTermination: false}
  gpu:
    min_workers: 0
    resources: {CPU: 4, GPU: 1}         # those of the instance type; `gpu: auto` reads them
    node_config:
      InstanceType: g5.xlarge
      ImageId: *image
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 300, VolumeType: gp3, Encrypted: true, DeleteOnTermination: true}
      InstanceMarketOptions: {MarketType: spot}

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
  # A node that has just booted runs apt itself, and `update` does not wait for that lock.
  - timeout 600 sh -c 'until sudo apt-get update -q; do sleep 5; done'
  - sudo apt-get -o DPkg::Lock::Timeout=600 install -qy python3-venv
  - python3 -m venv ~/uq-venv && ~/uq-venv/bin/pip install -q -c ~/uq-study/constraints.txt -e ~/uq-study'[aws,hf,itk,seg]'
  - grep -q uq-venv ~/.bashrc || sed -i '1i export PATH=~/uq-venv/bin:$PATH' ~/.bashrc
head_setup_commands: []                 # Ray's default would install other versions

# Token authentication stays on: `ray up` makes the token and ships it. The dashboard listens on loopback only.
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
