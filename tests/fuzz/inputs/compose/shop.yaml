name: shop
x-base: &base {image: "a:${A:-2}", restart: "on-failure:3", stop_grace_period: 1m30s}
services:
  web:
    <<: *base
    command: sh -c 'echo "$$HOME ${WORDS:?needed}" ${EMPTY:+x} ${UNSET-${A}}'
    environment: [A, B=2]
    ports: ["127.0.0.1:8000-8001:80-81/udp", {target: 443, published: "8443"}]
    volumes: ["data:/data:ro", "./conf:/conf", /anonymous, {type: tmpfs, target: /t, tmpfs: {size: 1m, mode: 0755}}]
    depends_on: {db: {condition: service_healthy, restart: true}}
    networks: {back: {aliases: [site]}}
    deploy: {resources: {limits: {cpus: "0.5", memory: 1.5g}}}
    configs: [{source: motd, mode: 0440}]
  db:
    extends: {service: base}
    healthcheck: {test: [CMD, "true"], interval: 1.5s, retries: 2}
    ulimits: {nofile: {soft: 1, hard: 2}}
    extra_hosts: ["a=10.0.0.1", "b:[::1]"]
  base: {build: {context: ., args: [A]}, profiles: [], cpus: 1.25, shm_size: 64M, devices: ["/dev/null:/dev/x:rw"]}
networks: {back: {ipam: {config: [{subnet: 10.1.0.0/24}]}}}
volumes: {data: {driver_opts: {type: tmpfs}}}
configs: {motd: {content: hello}}
