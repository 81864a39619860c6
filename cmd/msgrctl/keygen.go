package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/asyncmsgr/asyncmsgr/internal/cli"
	"github.com/asyncmsgr/asyncmsgr/msgr/cephx"
)

func newKeygenCommand() *cobra.Command {
	var output string
	var caps []string
	cmd := &cobra.Command{
		Use:   "keygen NAME...",
		Short: "Make a cephx keyring that Ceph's tools also read",
		Example: "  msgrctl keygen osd.0 osd.1 client.admin -o keyring\n" +
			"  msgrctl keygen client.backup --cap 'mon=allow r' >> keyring",
		Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, names []string) error {
			text, err := generateKeyring(names, caps)
			if err != nil {
				return cli.Usagef("%w", err)
			}
			if output != "" {
				return createPrivate(output, text)
			}
			_, err = cmd.OutOrStdout().Write(text)
			return err
		},
	}
	cmd.Flags().StringVarP(&output, "output", "o", "", "write to a new `file` that only you can read, not to standard output")
	cmd.Flags().StringArrayVar(&caps, "cap", nil, "give each name a Ceph capability, as `service=caps`; may be repeated")
	return cmd
}

func generateKeyring(names, capFlags []string) ([]byte, error) {
	caps := map[string]string{}
	for _, flag := range capFlags {
		service, value, ok := strings.Cut(flag, "=")
		if _, repeated := caps[service]; !ok || repeated {
			return nil, fmt.Errorf("--cap %q: give one for each service, such as 'mon=allow r'", flag)
		}
		caps[service] = value
	}
	keyring := cephx.Keyring{}
	for _, name := range names {
		keyring[name] = cephx.Entry{Key: cephx.GenerateKey(), Caps: caps}
	}
	return keyring.Encode()
}

// createPrivate never replaces a file, whose keys could not be had again.
func createPrivate(path string, text []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists, and its keys would be lost: to add to it, use >> in place of -o", path)
	}
	if err != nil {
		return err
	}
	_, err = file.Write(text)
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		_ = os.Remove(path) // Half a keyring is of no use.
	}
	return err
}
