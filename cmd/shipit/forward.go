package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/dev/forward"
	"github.com/shipit-k8s/shipit/internal/inspect"
	"github.com/shipit-k8s/shipit/internal/target"
	"github.com/shipit-k8s/shipit/internal/ui"
)

func (c *cli) forward() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "forward [TARGET [[LOCAL:]REMOTE]]",
		Short: "Forward ports to this machine",
		Long: "Listens on loopback for the `ports` of deploy.yaml, else for the app's Services,\n" +
			"or for one Service or workload. The ports stay open across rollouts and restarts.",
		Example: "  shipit forward\n  shipit forward service/web 8080:80\n  shipit forward -e dev statefulset/db 5432",
	}
	cmd.RunE = c.action(func(ctx context.Context, args []string) error {
		wanted, err := portArguments(args)
		if err != nil {
			return target.Usage(fmt.Errorf("%w\n  usage: %s", err, cmd.UseLine()))
		}
		session, err := target.OpenRecords(ctx, c.opts)
		if err != nil {
			return err
		}
		if wanted == nil {
			wanted = session.App.Config.Ports
		}
		return c.forwardPorts(ctx, session, wanted)
	})
	c.appFlag(cmd)
	return cmd
}

func portArguments(args []string) ([]config.Port, error) {
	switch len(args) {
	case 0:
		return nil, nil
	case 1:
		return []config.Port{{Target: args[0]}}, nil
	case 2:
		port, err := config.ParsePort(args[0], args[1])
		return []config.Port{port}, err
	}
	return nil, errors.New("`shipit forward` takes one port: list several under `ports` in deploy.yaml")
}

func (c *cli) forwardPorts(ctx context.Context, session *target.Session, wanted []config.Port) error {
	refs, err := inspect.Deployed(ctx, session)
	if err != nil {
		return err
	}
	ports, err := forward.Resolve(ctx, session, refs, wanted)
	if err != nil {
		return err
	}
	if len(ports) == 0 {
		return errors.New("there is no port to forward\n  name a workload and its port, as in `shipit forward deployment/web 8080`")
	}
	var listeners forward.Listeners
	defer listeners.Close()
	addresses, err := listeners.Set(ctx, session, ports)
	if err != nil {
		return err
	}
	err = c.print(addresses, func(p *page) {
		for _, address := range addresses {
			p.line("%s", addressLine(p.Palette, address))
		}
	})
	if err != nil {
		return err
	}
	c.say(ui.Colors(c.stderr).Dim("forwarding; Ctrl-C stops"))
	<-ctx.Done()
	return ctx.Err()
}

func addressLine(colors ui.Palette, address forward.Address) string {
	return fmt.Sprintf("%s → %s, port %d", colors.Cyan(address.URL), ui.Text(address.Target.String()), address.Remote)
}
