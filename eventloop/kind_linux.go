//go:build !asyncmsgr_portable

package eventloop

const hasEpoll = true
