// Package rdma carries a messenger's byte streams over reliable queue pairs: on
// a card through libibverbs, or between processes of one host through shared
// memory.
package rdma
