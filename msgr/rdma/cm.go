package rdma

import (
	"errors"
	"fmt"
)

func newCMSetup(*Network) (setup, error) {
	return nil, fmt.Errorf("set-up by rdma_cm: %w", errors.ErrUnsupported)
}
