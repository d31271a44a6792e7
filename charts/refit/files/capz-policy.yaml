# By resource. No webhook has filled in defaults, so any optional field may be absent.
# No variable may hold an optional: selecting a field from one silently finds nothing.
azuremachinepools:
  variables:
    - {name: template, expression: "object.spec.template"}
    - {name: identity, expression: "object.spec.?identity.orValue('None')"}
    - {name: users, expression: "object.spec.?userAssignedIdentities.orValue([])"}
    - {name: role, expression: "object.spec.?systemAssignedIdentityRole.?name.orValue('')"}
    - {name: image, expression: "object.spec.template.?image.orValue({})"}
    - {name: managed, expression: "object.spec.template.?osDisk.?managedDisk.orValue({})"}
    - {name: boot, expression: "object.spec.template.?diagnostics.?boot.orValue({})"}
    - {name: rolling, expression: "object.spec.?strategy.?rollingUpdate.orValue({})"}
  validations:
    - message: spec.userAssignedIdentities needs spec.identity UserAssigned, and that needs at least one of them
      expression: (variables.identity == 'UserAssigned') == (size(variables.users) > 0)
    - message: each of spec.userAssignedIdentities needs an Azure resource ID as its providerID
      expression: variables.users.all(it, it.providerID.matches('(?i)^(azure://)?/?subscriptions/[^/]+/.+'))
    - message: spec.systemAssignedIdentityRole needs spec.identity SystemAssigned
      expression: variables.identity == 'SystemAssigned' || !has(object.spec.systemAssignedIdentityRole)
    - message: set spec.systemAssignedIdentityRole.name or spec.roleAssignmentName, not both
      expression: variables.role == '' || object.spec.?roleAssignmentName.orValue('') == ''
    - message: spec.systemAssignedIdentityRole.name must be a GUID
      expression: variables.role.matches('(?i)^([0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12})?$')
    - message: spec.systemAssignedIdentityRole.name cannot be changed; make a new pool
      expression: >-
        oldObject == null || variables.role == '' ||
        oldObject.spec.?systemAssignedIdentityRole.?name.orValue('') in ['', string(variables.role)]
    - message: spec.template.disableVMBootstrapExtension cannot be changed once it is set; make a new pool
      expression: >-
        oldObject == null || !has(oldObject.spec.template.disableVMBootstrapExtension) ||
        oldObject.spec.template.?disableVMBootstrapExtension == variables.template.?disableVMBootstrapExtension
    - message: in spec.strategy.rollingUpdate, maxSurge and maxUnavailable cannot both be 0
      expression: >-
        string(variables.rolling.?maxSurge.orValue(1)) != '0' ||
        string(variables.rolling.?maxUnavailable.orValue(0)) != '0'
    - message: spec.template.image needs exactly one of id, marketplace, computeGallery and sharedGallery
      expression: >-
        !has(variables.template.image) || variables.image.?id.orValue('none') != '' &&
        ['id', 'marketplace', 'computeGallery', 'sharedGallery'].exists_one(it, it in variables.image)
    - message: spec.template.image.computeGallery needs both subscriptionID and resourceGroup, or neither
      expression: >-
        variables.image.?computeGallery.?subscriptionID.hasValue() ==
        variables.image.?computeGallery.?resourceGroup.hasValue()
    - message: spec.template.terminateNotificationTimeout must be from 5 to 15 minutes
      expression: "[variables.template.?terminateNotificationTimeout.orValue(5)].all(it, it >= 5 && it <= 15)"
    - message: spec.template.sshPublicKey must be an OpenSSH public key, in base64
      expression: variables.template.?sshPublicKey.orValue('').matches('^[A-Za-z0-9+/\\r\\n]*={0,2}\\s*$')
    - message: spec.template.subnetName cannot be set beside networkInterfaces; move it there
      expression: >-
        variables.template.?subnetName.orValue('') == '' || size(variables.template.?networkInterfaces.orValue([])) == 0
    - message: spec.template.osDisk.diskSizeGB must be from 1 to 2048
      expression: "[variables.template.?osDisk.?diskSizeGB.orValue(1)].all(it, it >= 1 && it <= 2048)"
    - message: >-
        spec.template.osDisk.managedDisk needs a storageAccountType such as Premium_LRS or StandardSSD_LRS;
        UltraSSD_LRS is for data disks
      expression: >-
        !variables.template.?osDisk.?managedDisk.hasValue() || variables.managed.?storageAccountType.orValue('') in
        ['Standard_LRS', 'StandardSSD_LRS', 'StandardSSD_ZRS', 'Premium_LRS', 'Premium_ZRS', 'PremiumV2_LRS']
    - message: spec.template.osDisk cannot have both diffDiskSettings and a diskEncryptionSet
      expression: >-
        !variables.template.?osDisk.?diffDiskSettings.hasValue() || !variables.managed.?diskEncryptionSet.hasValue()
    - message: a diskEncryptionSet in the OS disk's securityProfile needs securityEncryptionType DiskWithVMGuestState
      expression: >-
        !variables.managed.?securityProfile.?diskEncryptionSet.hasValue() ||
        variables.managed.?securityProfile.?securityEncryptionType.orValue('') == 'DiskWithVMGuestState'
    - message: spec.template.diagnostics.boot needs userManaged.storageAccountURI if it is UserManaged, and only then
      expression: >-
        (variables.boot.?storageAccountType.orValue('') == 'UserManaged') ==
        (variables.boot.?userManaged.?storageAccountURI.orValue('') != '')
azuremachinepoolmachines:
  validations:
    - message: spec.providerID cannot be changed; delete the Machine to replace its VM
      expression: >-
        oldObject == null || oldObject.?spec.?providerID.orValue('') in ['', string(object.spec.?providerID.orValue(''))]
