# A Ray cluster on EC2: a small on-demand head, and spot GPU workers that come and go with the
# work. Fill in each REPLACE first: see docs/deploying.md.
cluster_name: clipskew
auth_mode: token  # `ray up` copies ~/.ray/auth_token to every node
max_workers: 8
upscaling_speed: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false  # a stopped node's disk still costs money

auth:
  ssh_user: ubuntu

docker:
  image: REPLACE.dkr.ecr.us-east-1.amazonaws.com/clipskew:REPLACE
  container_name: clipskew
  run_options:
    - --ulimit nofile=65536:65536
    - --env AWS_DEFAULT_REGION=us-east-1
    - --env CLIPSKEW_STORE=s3://REPLACE/store
    - --env MLFLOW_TRACKING_URI=https://REPLACE

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # the driver alone runs here
    node_config:
      <<: &machine
        ImageId: ami-REPLACE  # Ubuntu with Docker, the AWS CLI, and NVIDIA's driver and toolkit
        SubnetIds: [subnet-REPLACE]
        # Without a group of yours, Ray makes one that opens SSH to the whole internet.
        SecurityGroupIds: [sg-REPLACE]
        MetadataOptions: {HttpTokens: required}
        BlockDeviceMappings:
          - DeviceName: /dev/sda1
            Ebs: {VolumeSize: 150, VolumeType: gp3, Encrypted: true}
      InstanceType: m6i.xlarge
      # Without a profile, Ray gives the head all of EC2 and S3, and the workers nothing.
      IamInstanceProfile: {Name: REPLACE-head}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      <<: *machine
      InstanceType: g6.2xlarge
      IamInstanceProfile: {Name: REPLACE-worker}
      InstanceMarketOptions: {MarketType: spot}

initialization_commands:
  - >-
    aws ecr get-login-password --region us-east-1 |
    docker login --username AWS --password-stdin REPLACE.dkr.ecr.us-east-1.amazonaws.com

# Left out, these would get Ray's defaults, which install packages over the image's.
setup_commands: []
head_setup_commands: []
worker_setup_commands: []

# The job API stays on the head's loopback, and `ray dashboard` tunnels to it.
head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
