//go:build !linux

package shm

import "github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"

// Provider lets package rdma compile, which fails to open before it would use one.
type Provider struct {
	verbs.Provider
	Confined bool
}
