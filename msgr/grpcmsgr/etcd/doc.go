// Package etcd runs etcd's own services and client on grpcmsgr, with client certificates. It is a
// module of its own, so that nothing else depends on etcd. `make etcd` runs it.
package etcd
