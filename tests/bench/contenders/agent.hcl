# For the server and the client: they speak to each other and to nobody else.
disable_update_check = true
bind_addr            = "127.0.0.1"

advertise {
  http = "127.0.0.1"
  rpc  = "127.0.0.1"
  serf = "127.0.0.1"
}

consul {
  address          = "unix:///dev/null"
  auto_advertise   = false
  client_auto_join = false
  server_auto_join = false
}
