# The endpoint, the keys and the region come from the environment.
- hosts: localhost
  connection: local
  gather_facts: false
  vars:
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
  tasks:
    - name: Have the cluster
      community.aws.ecs_cluster: {name: prod, state: present}
    - name: Register the definition
      community.aws.ecs_taskdefinition:
        family: web
        state: present
        containers:
          - name: app
            image: "{{ lookup('env', 'IMAGE') }}"
            command: [sh, -c, "trap 'exit 0' TERM; sleep 1000 & wait"]
            memory: 128
            essential: true
    - name: Run the service
      community.aws.ecs_service:
        name: web
        cluster: prod
        task_definition: "web:1"
        desired_count: 1
        tags: {team: shop}
        state: present
    - name: Find the service tagged already
      community.aws.ecs_tag: {cluster_name: prod, resource: web, resource_type: service, tags: {team: shop}}
    - name: Tag the cluster
      community.aws.ecs_tag: {cluster_name: prod, resource_type: cluster, tags: {team: shop}}
    - name: Describe the service
      community.aws.ecs_service_info: {cluster: prod, service: web, details: true}
      register: found
      failed_when: found.services[0].desiredCount != 1

    - tags: [never, remove]
      block:
        - name: Register a job
          community.aws.ecs_taskdefinition:
            family: job
            state: present
            containers: [{name: app, image: "{{ lookup('env', 'IMAGE') }}", command: [ls], memory: 128}]
        - name: Run the job
          community.aws.ecs_task: {operation: run, cluster: prod, task_definition: job, count: 1, started_by: ansible}
        - name: Remove the service
          community.aws.ecs_service: {name: web, cluster: prod, state: absent, force_deletion: true}
