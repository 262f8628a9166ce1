client {
  enabled           = true
  servers           = ["127.0.0.1:4647"]
  network_interface = "lo"

  # So that neither room nor its collector of old tasks holds anything up.
  cpu_total_compute       = 100000
  gc_disk_usage_threshold = 100
  gc_max_allocs           = 10000

  options = {
    "driver.allowlist"     = "docker"
    "fingerprint.denylist" = "consul,vault,env_aws,env_azure,env_digitalocean,env_gce"
  }
}

# Docker is shared with whatever else the machine runs.
plugin "docker" {
  config {
    gc {
      image = false

      dangling_containers {
        enabled = false
      }
    }
  }
}
