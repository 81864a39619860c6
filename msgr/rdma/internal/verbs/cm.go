package verbs

// A CMID is one end of a connection that rdma_cm sets up.
type CMID interface {
	// Port returns the port that the id is bound to, once its address is
	// resolved or its request has arrived.
	Port() Port
}
