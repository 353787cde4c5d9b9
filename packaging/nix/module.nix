packages:
{ config, lib, pkgs, ... }:
let
  cfg = config.services.kingbase-mcp-server;
  unit = builtins.replaceStrings
    [ "/usr/local/bin" "EnvironmentFile=/etc/kingbase-mcp-server.env" ]
    [ "${cfg.package}/bin" "" ]
    (builtins.readFile ../systemd/kingbase-mcp-server.service);
in
{
  options.services.kingbase-mcp-server = {
    enable = lib.mkEnableOption "kingbase-mcp-server in HTTP mode";

    package = lib.mkOption {
      type = lib.types.package;
      default = packages.${pkgs.stdenv.hostPlatform.system}.default;
      defaultText = "this flake's package";
      description = "The package to run.";
    };

    settings = lib.mkOption {
      type = lib.types.attrsOf (lib.types.either lib.types.str lib.types.int);
      default = { };
      example = { DB_HOST = "db.example.com"; DB_PORT = 54321; };
      description = "Settings by variable name. Every user can read them in the Nix store.";
    };

    environmentFile = lib.mkOption {
      type = lib.types.nullOr lib.types.str;
      default = null;
      example = "/run/secrets/kingbase-mcp-server.env";
      description = "A file outside the Nix store with DB_PASSWORD, MCP_AUTH_TOKEN and other secrets.";
    };
  };

  # The unit is the one that other systems use, with its STATE_DIR in /var/lib/kingbase-mcp-server.
  # NixOS adds the rest as a drop-in.
  config = lib.mkIf cfg.enable {
    users.groups.kingbase-mcp = { };
    users.users.kingbase-mcp = { isSystemUser = true; group = "kingbase-mcp"; };
    systemd.packages = [ (pkgs.writeTextDir "lib/systemd/system/kingbase-mcp-server.service" unit) ];
    systemd.services.kingbase-mcp-server = {
      wantedBy = [ "multi-user.target" ];
      environment = builtins.mapAttrs (_: toString) cfg.settings;
      serviceConfig.EnvironmentFile = lib.optional (cfg.environmentFile != null) cfg.environmentFile;
      restartTriggers = [ cfg.package ];
    };
  };
}
