package verbs

// A Window lets the peer of one queue pair READ part of a registration. Opening
// and shutting it are work requests, so neither enters the kernel.
//
//	free --Bind--> bound --Invalidate--> invalidating --its completion--> free
//
// Each of the two requests takes a place in the send queue, and both places are
// free once the completion of Invalidate has been polled. Count on no order
// between that completion and those of sends and READs.
type Window interface {
	// Bind exposes part, which lies in a registration with BindWindows, under a
	// new key. It is not signalled. A send that is posted after it may carry the
	// result to the peer.
	Bind(id RequestID, part []byte, in Registration) (Remote, error)
	// Invalidate withdraws the key. It is signalled, and the peer may read until
	// it completes.
	Invalidate(id RequestID) error
	// Close frees the window, even if it is bound. It is a control call, and comes
	// before the queue pair is closed or the memory deregistered.
	Close() error
}
