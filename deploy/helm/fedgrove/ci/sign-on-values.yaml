# Single sign-on in place of passwords, with a provider outside the servers' network.
image:
  repository: registry.example.org/fedgrove
publicUrl: https://fedgrove.example.org
secret:
  name: fedgrove
storage:
  url: https://s3.example.org
signOn:
  issuer: https://login.example.org:8443/realms/staff
  clientId: fedgrove
  clientSecret: { name: sign-on, key: client-secret }
  adminGroup: fedgrove-admins
  passwords: false
networkPolicy:
  to:
    - ipBlock: { cidr: 10.20.0.0/24 }
  signOnTo:
    - ipBlock: { cidr: 10.30.0.7/32 }
