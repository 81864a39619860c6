package command

import "github.com/asyncmsgr/asyncmsgr/msgr"

// observe starts the admin socket and the metrics, if they were asked for.
func (e *endpoint) observe(m *msgr.Messenger) (stop func() error, err error) {
	return func() error { return nil }, nil
}
