//go:build !linux || asyncmsgr_portable

package eventloop

// The build tag asyncmsgr_portable makes Linux run what other systems do.
const hasEpoll = false
